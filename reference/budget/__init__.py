"""Numbers that carry the rounding which a correct kernel could have met."""
