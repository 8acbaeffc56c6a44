"""Many cases at once: choosing them, running them in parallel, and shrinking their failures."""
