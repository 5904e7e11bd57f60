"""Swapping Caffe's slow CPU layers for the Python ones of `caffe_siamese.stand_ins`.

A convolution starts a stretch in which maps have their channels last. The stretch goes on through every layer that
has a stand-in or does not mind the order, and the channels are moved back for any other. Layers with parameters keep
their names and their sequence, so caffemodels and solver states fit the net before and after.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from google.protobuf import text_format

from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, Net, copy_of, layer, param_specs, python_param
from caffe_siamese_tools.system.pycaffe import pb

MODULE = "caffe_siamese.stand_ins"
_ORDER_DOES_NOT_MATTER = (
    "AbsVal",
    "BNLL",
    "Clip",
    "ELU",
    "Eltwise",
    "Exp",
    "Power",
    "Sigmoid",
    "Swish",
    "TanH",
)
_CHANGES_RANK = ("Embed", "Flatten", "HDF5Data", "InnerProduct", "Reduction", "Reshape")
_WIRING = ("bottom", "top", "param")


class _Maps(NamedTuple):
    """A blob that has its channels last."""

    blob: str
    channels: int


def with_stand_ins(net: Net, keep: Sequence[str] = ()) -> Net:
    """A net that computes the same. Its outputs and the blobs in `keep` have their names and shapes; others may not."""
    swapper = _Swapper(net, keep)
    swapped = copy_of(net)
    del swapped.layer[:]
    swapped.layer.extend(swapper.swap_all())
    return swapped


def stands_in_for(candidate: Layer) -> str | None:
    """The class of a stand-in, or None for any other layer."""
    return candidate.python_param.layer if candidate.python_param.module == MODULE else None


def is_plain(candidate: Layer) -> bool:
    """Whether it always runs, turns one blob into one, and has no more than its settings."""
    more = (
        candidate.include or candidate.exclude or candidate.loss_weight or candidate.propagate_down or candidate.blobs
    )
    return len(candidate.bottom) == len(candidate.top) == 1 and not more and not candidate.HasField("phase")


def scales_channels(candidate: Layer) -> bool:
    settings = candidate.scale_param
    return candidate.type == "Scale" and (settings.axis, settings.num_axes) == (1, 1)


def _is_max_pooling(candidate: Layer) -> bool:
    settings = candidate.pooling_param
    if candidate.type != "Pooling" or settings.pool != settings.MAX or settings.global_pooling:
        return False
    # Anything else is unusual or a mistake, and is left to Caffe's own checks.
    is_square = not any(field.name.endswith(("_h", "_w")) for field, _ in settings.ListFields())
    return is_square and settings.pad < settings.kernel_size and 0 < settings.stride <= settings.kernel_size


def only_reader(layers: Sequence[Layer], index: int, keep: Sequence[str]) -> Layer | None:
    """The next layer, if it is plain and nothing else needs the top of the layer at `index`."""
    (blob,), later = layers[index].top, layers[index + 1 :]
    if not later or not is_plain(later[0]) or later[0].bottom[0] != blob:
        return None
    is_needed = blob in keep or any(blob in other.bottom for other in later[1:])
    return later[0] if later[0].top[0] == blob or not is_needed else None


class _Swapper:
    def __init__(self, net: Net, keep: Sequence[str]) -> None:
        self._net, self._layers, self._keep = net, list(net.layer), keep
        self._swapped: list[Layer] = []
        self._taken = {name for old in self._layers for name in (old.name, *old.top)}.union(net.input)
        # By the names in the original net: the blobs whose value is now in maps, and those that Caffe's order has too.
        self._maps: dict[str, _Maps] = {}
        self._moved_back: dict[str, str] = {}
        self._made = set(net.input)

    def swap_all(self) -> list[Layer]:
        index = 0
        unread: set[str] = set()
        while index < len(self._layers):
            taken = self._swap_from(index)
            for old in self._layers[index : index + taken]:
                unread = unread.difference(old.bottom).union(old.top)
            index += taken
        for blob in sorted(unread.union(self._keep)):
            self._in_caffes_order(blob)
        return self._swapped

    def _swap_from(self, index: int) -> int:
        """Returns how many layers that took."""
        old = self._layers[index]
        has_maps = bool(old.bottom) and all(blob in self._maps for blob in old.bottom)
        if is_plain(old) and self._is_convolution(old):
            source = self._in_maps(old.bottom[0])
            self._add("Convolution", old, [source], [self._new_maps(old.top[0], old.convolution_param.num_output)])
        elif has_maps and is_plain(old) and _is_max_pooling(old):
            source, channels = self._maps[old.bottom[0]]
            self._add("MaxPooling", old, [source], [self._new_maps(old.top[0], channels)])
        elif has_maps and is_plain(old) and _part_of_activation(old):
            return self._swap_activation(index)
        elif has_maps and not (old.include or old.exclude or old.loss_weight) and self._takes_maps(old):
            self._keep_on_maps(old)
        else:
            self._keep_native(old)
        return 1

    def _is_convolution(self, old: Layer) -> bool:
        settings = old.convolution_param
        sizes = settings.kernel_size, settings.stride, settings.pad
        if old.type != "Convolution" or settings.axis != 1 or max(map(len, sizes)) > 2 or set(settings.dilation) - {1}:
            return False
        maps = self._maps.get(old.bottom[0])
        if maps is None and not self._has_four_axes(old.bottom[0]):
            return False
        return settings.group == 1 or (maps is not None and settings.group == settings.num_output == maps.channels)

    def _has_four_axes(self, blob: str) -> bool:
        """As far as the definition tells. A layer's first bottom decides how many axes its tops have."""
        for source in reversed(graph.needed_for(self._layers, blob)):
            if blob in source.top:
                is_users_own = source.type == "Python" and source.bottom and source.top != source.bottom
                if source.type in _CHANGES_RANK or is_users_own:
                    return False
                blob = source.bottom[0] if source.bottom else blob
        return len(graph.stated_shape(self._net, blob)) in (0, 4)

    def _takes_maps(self, old: Layer) -> bool:
        if old.type == "Crop":  # from the top left corner, with every channel
            return not old.HasField("crop_param") and len({self._maps[blob].channels for blob in old.bottom}) == 1
        return old.type in _ORDER_DOES_NOT_MATTER or (old.type == "Concat" and graph.cut_axis(old) == 1)

    def _swap_activation(self, index: int) -> int:
        """BatchNorm, Scale and a rectifier, or as many of them as come in a row."""
        last = index
        chain: dict[str, Layer] = {}
        following: Layer | None = self._layers[index]
        for part in ("BatchNorm", "Scale", "rectifier"):
            if following is not None and _part_of_activation(following) == part:
                chain[part], last = following, index + len(chain)
                following = only_reader(self._layers, last, self._keep)
        first, result = self._layers[index], self._layers[last].top[0]
        source, channels = self._maps[first.bottom[0]]
        tables = []
        if norm := chain.get("BatchNorm"):
            tables.append(self._unused(f"{norm.name}_statistics"))
            was_read = any(source in new.bottom and source not in new.top for new in self._swapped)
            stand_in = self._add("BatchNorm", norm, [source], tables[:] if was_read else [source, *tables])
            for spec in param_specs(stand_in, 3):  # as the native layer does for itself
                spec.lr_mult = spec.decay_mult = 0
        if scale := chain.get("Scale"):
            tables.append(self._unused(f"{scale.name}_factors"))
            self._add("Scale", scale, [], tables[-1:], channels=channels)
        rectifier = chain.get("rectifier") or pb.LayerParameter(name=self._unused(f"{first.name}_apply"))
        stays_in_place = first.type == "ReLU" and first.top == first.bottom and first.relu_param.negative_slope >= 0
        if stays_in_place:
            self._moved_back.pop(result, None)
        self._add(
            "Activation", rectifier, [source, *tables], [source if stays_in_place else self._new_maps(result, channels)]
        )
        return len(chain)

    def _keep_on_maps(self, old: Layer) -> None:
        new, sources = copy_of(old), [self._maps[blob] for blob in old.bottom]
        new.bottom[:] = [source.blob for source in sources]
        channels = sources[0].channels
        if old.type == "Concat":
            channels = sum(source.channels for source in sources)
            new.concat_param.Clear()
            new.concat_param.axis = 3
        if old.type == "Crop":
            new.crop_param.axis = 1
        for index, top in enumerate(old.top):
            if old.bottom[index : index + 1] == [top]:
                new.top[index] = new.bottom[index]
                self._moved_back.pop(top, None)
            else:
                new.top[index] = self._new_maps(top, channels)
        self._swapped.append(new)

    def _keep_native(self, old: Layer) -> None:
        new = copy_of(old)
        new.bottom[:] = [self._in_caffes_order(blob, old) for blob in old.bottom]
        for index, top in enumerate(old.top):
            if old.bottom[index : index + 1] == [top]:
                new.top[index] = new.bottom[index]
            self._maps.pop(top, None)
            self._moved_back[top] = new.top[index]
        self._made.update(new.top)
        self._swapped.append(new)

    def _in_maps(self, blob: str) -> str:
        if blob in self._maps:
            return self._maps[blob].blob
        moved = self._unused(f"{blob}_channels_last")
        self._add("ChannelsLast", pb.LayerParameter(name=moved), [self._moved_back.get(blob, blob)], [moved])
        return moved

    def _in_caffes_order(self, blob: str, reader: Layer | None = None) -> str:
        if blob in self._moved_back or blob not in self._maps:
            return self._moved_back.get(blob, blob)
        # For a reader that runs only in some phases, move it only in those, or it would be an output in the others.
        is_for_some = reader is not None and bool(reader.include or reader.exclude) and blob not in reader.top
        name = self._unused(f"{blob}_channels_first")
        moved = name if is_for_some or blob in self._made else blob
        new = self._add("ChannelsFirst", pb.LayerParameter(name=name), [self._maps[blob].blob], [moved])
        if reader is not None and is_for_some:
            new.include.extend(reader.include)
            new.exclude.extend(reader.exclude)
        else:
            self._moved_back[blob] = moved
            self._made.add(moved)
        return moved

    def _new_maps(self, blob: str, channels: int) -> str:
        self._moved_back.pop(blob, None)
        self._maps[blob] = _Maps(self._unused(f"{blob}_maps"), channels)
        return self._maps[blob].blob

    def _unused(self, name: str) -> str:
        return graph.unused_name(name, self._taken)

    def _add(self, kind: str, old: Layer, bottoms: list[str], tops: list[str], **options: Any) -> Layer:
        settings = copy_of(old)
        for field in _WIRING:
            settings.ClearField(field)
        if old.type:
            options["native"] = text_format.MessageToString(settings, as_one_line=True)
        if frozen := [index for index, spec in enumerate(old.param) if not spec.lr_mult]:
            options["frozen"] = frozen
        python = {**python_param(kind, options), "module": MODULE}
        self._swapped.append(layer("Python", old.name, bottoms, tops, param=old.param, python_param=python))
        return self._swapped[-1]


def _part_of_activation(candidate: Layer) -> str | None:
    if candidate.type in ("ReLU", "PReLU"):
        return "rectifier"
    return candidate.type if candidate.type == "BatchNorm" or scales_channels(candidate) else None
