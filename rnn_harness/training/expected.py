"""What the reference expects of the loss and its gradient, given the device's own logits."""

import numpy as np

from ..data.datasets import to_data_type
from ..reference import losses
from ..reference.budget.number import Number, Numbers, total
from ..reference.budget.precision import Precision, limits
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, inputs_of
from .batch import IGNORED
from .recipe import Recipe


def logits_of(layer: Layer, outputs: Arrays) -> Array:
    if layer.output_all_sequence:
        return outputs["h"]
    states = outputs["h_last"].reshape(-1, layer.batch_size, layer._output_width)
    return np.concatenate(states[-layer.directions :], axis=-1)


def incoming(layer: Layer, dy: Array) -> Arrays:
    """The gradient at the logits, as an input of the layer."""
    if layer.output_all_sequence:
        return {"dy": dy}
    states = np.zeros(inputs_of(layer)["dh_last"].shape)
    states.reshape(-1, *states.shape[-2:])[-layer.directions :] = np.split(dy, layer.directions, -1)
    return {"dh_last": states}


def overflowed(array: Array) -> Array:
    """Turns NaN into infinity, which is left unjudged: with finite inputs, it is an overflow."""
    return np.where(np.isnan(array), np.inf, array)


def restarted(expected: Number, actual: Array) -> Array:
    """The device's own values; infinite where they could overflow, even if they saturated."""
    return np.where(np.isfinite(expected.budget), overflowed(actual), np.inf)


class LossHead:
    """The loss on top of the layer. Without a precision, its gradients are exact and unscaled."""

    def __init__(
        self,
        layer: Layer,
        recipe: Recipe,
        outputs: Arrays,
        labels: Array,
        precision: Precision | None,
    ) -> None:
        self.layer, self.recipe, self.precision = layer, recipe, precision
        self.wide = limits("float", layer.rounding == "stochastic")
        logits = logits_of(layer, outputs)
        self.z = Number.given(overflowed(logits), precision)
        self.labels = np.where(labels == recipe.ignore_index, IGNORED, labels)
        self.softmax = self.p = None  # what is expected of it, and the value to go on from
        if "nll" in recipe.loss:
            self.softmax = self.p = losses.softmax(self.z, recipe.softmax == "stable")
            if precision:
                self.p = Number.given(restarted(self.softmax, outputs["p"]), precision)
        mean = recipe.reduction == "mean"
        self.nll_share = 1 / max(1, int(np.count_nonzero(self.labels != IGNORED))) if mean else 1
        self.l1_share = recipe.l1_weight / (logits.size if mean else 1)

    def losses(self) -> Numbers:
        """`loss`, the sum of all terms; and under --reduction none, each loss's own terms."""
        assert self.precision
        wide = self.precision._replace(data=self.wide)
        terms = {}
        if self.p:
            terms["nll"] = losses.widened(losses.nll(self.p, self.labels), wide, self.nll_share)
        if "l1" in self.recipe.loss:
            size = Number(np.abs(self.z.value), self.z.variance, self.precision)
            terms["l1"] = losses.widened(size, wide, self.l1_share)
        loss = total(*map(losses.sum_of, terms.values()))
        return (terms if self.recipe.reduction == "none" else {}) | {"loss": loss}

    def gradients(self) -> Numbers:
        """`dy`, at the logits; and `dp`, at the probabilities, if it is ever stored."""
        found, parts = {}, []
        factor = self._scale_times(self.nll_share)
        if self.p and self.recipe.fused:
            parts.append(losses.softmax_nll_gradient(self.p, self.labels, factor))
        elif self.p:
            found["dp"] = losses.nll_gradient(self.p, self.labels, factor)
            parts.append(losses.softmax_gradient(self.p, found["dp"], self.labels))
        if "l1" in self.recipe.loss:
            parts.append(losses.l1_gradient(self.z, self._scale_times(self.l1_share)))
        return found | {"dy": total(*parts)}

    def _scale_times(self, share: float) -> Number:
        """The loss scale times `share`. Only the scale is stored, and so may round or overflow."""
        if not self.precision:
            return Number(np.array([share]), None, None)
        scale = np.array([self.recipe.loss_scale])
        type = "float" if self.recipe.fp32_loss_scale else self.layer.data_type
        roundoff, tiny, _, largest = limits(type, self.layer.rounding == "stochastic")
        variance = None
        if to_data_type(scale, type) != scale:
            variance = np.square(share * (roundoff * scale + tiny))
        return Number(share * scale, variance, self.precision).unjudged(scale > largest)
