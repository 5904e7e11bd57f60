"""What a net is trained to do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import caffe_siamese
from caffe_siamese.errors import InputError
from caffe_siamese.options import from_mapping, read_param_str
from caffe_siamese_tools.nets.layouts import SLICE, Layout
from caffe_siamese_tools.nets.losses import CONTRASTIVE, Loss, loss_named

_OURS_TO_SET = ("identities", "strangers", "watch_only")


@dataclass(frozen=True)
class Objective:
    layout: Layout
    loss: Loss
    native: bool
    normalize: bool
    verification_weight: float
    identification_weight: float
    # What the user said of the loss.
    given_margin: float | None = None
    given_positive_margin: float | None = None
    given_options: str | None = None  # written as a `param_str`

    def loss_options(self) -> dict[str, Any]:
        """For its layer: the user's, over those in the table of losses."""
        loss, given = self.loss, self._given()
        options = {**loss.options, **given}
        if loss.positive_share and "positive_margin" not in given:
            options["positive_margin"] = round(options["margin"] * loss.positive_share, 6)
        return options

    def _given(self) -> dict[str, Any]:
        loss, layer_options = self.loss, getattr(caffe_siamese, self.loss.layer).Options
        try:
            given = read_param_str(self.given_options or "")
            checked = from_mapping(layer_options, given)
        except InputError as error:
            raise InputError(f"--loss-options for {loss.layer}: {error}") from None
        for name in set(given).intersection(_OURS_TO_SET):
            raise InputError(f"--loss-options: {name!r} follows from the data and the other options; leave it out")
        given = {name: getattr(checked, name) for name in given}
        for flag, name, value in [
            ("--margin", loss.margin_option, self.given_margin),
            ("--positive-margin", "positive_margin", self.given_positive_margin),
        ]:
            if value is None:
                continue
            if not hasattr(checked, name):
                raise InputError(f"{flag}: the {loss.name} loss has none; leave it out, or choose another --loss")
            if given.setdefault(name, value) != value:
                raise InputError(f"{flag} is {value:g}, but --loss-options has {given[name]:g}; give one of them")
        try:
            from_mapping(layer_options, {**loss.options, **given})
        except InputError as error:
            raise InputError(f"--loss {loss.name}: {error}") from None
        return given

    def for_testing(self, has_identities: bool) -> Objective:
        """Listed validation pairs have no identities to form groups from, and unseen identities have no centres."""
        layout = SLICE if self.layout.takes_groups and not has_identities else self.layout
        if layout is self.layout and not self.loss.has_centres:
            return self
        loss = loss_named(CONTRASTIVE.name, layout.takes_groups)
        options = self.loss_options() if self.loss.name == loss.name else {}
        return replace(
            self,
            layout=layout,
            loss=loss,
            given_margin=options.get("margin"),
            given_positive_margin=options.get("positive_margin"),
            given_options=None,
        )
