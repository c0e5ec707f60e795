"""Running a 2D denoiser over a scan, slice by slice."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from torch import Tensor

from ..case import plain
from ..console import progress_bar
from ..ct.hounsfield import padding_mask, without_padding
from ..geometry import Reorientation
from ..options import number
from ..running.inferers import AutocastInferer

_PIXELS_A_CALL = {"cpu": 1 << 16, "cuda": 1 << 22}


class DenoisingInferer(AutocastInferer):
    """Denoises (batch, 1, X, Y, Z) in HU, or slices (batch, 1, X, Y), and returns float32 in the same layout.

    The network sees each slice in one orientation, however it is stored, and with air in place of padding. The padding
    comes back unchanged. A MetaTensor's affine and `slice_axis` say how it is stored.

    Args:
        precision, mirrors: as for `AutocastInferer`.
        strength: from 0, the input, to 1, the network's result.
        patch: the side of half-overlapping patches, for a paper that infers so. By default a slice is taken whole.
    """

    def __init__(
        self,
        precision: str = "auto",
        strength: float = 1.0,
        patch: int | None = None,
        mirrors: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__(precision, mirrors)
        self.strength, self.patch = number("strength", strength, 0, 1), patch

    def denoise(self, hu: Tensor, network: Callable[..., Any]) -> Tensor:
        """Denoise slices (slices, X, Y)."""
        padding = padding_mask(hu)
        call, seen = partial(super().__call__, network=network), without_padding(hu, padding)[:, None]
        denoised = call(seen) if self.patch is None else sliding_window_inference(seen, self.patch, 64, call, 0.5)
        assert isinstance(denoised, Tensor)
        return torch.where(padding, hu, torch.lerp(hu, denoised[:, 0], self.strength))

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        if inputs.ndim == 4:
            return self.denoise(plain(inputs)[:, 0].float(), network)[:, None]
        meta = getattr(inputs, "meta", {})
        axis, affine = int(meta.get("slice_axis", 2)), np.asarray(meta.get("affine", np.eye(4))).reshape(-1, 4, 4)[0]
        turn, scans = Reorientation.to_ras(affine, last=axis), plain(inputs)
        result = torch.empty_like(scans, dtype=torch.float32)
        count = scans.shape[2 + axis]
        together = max(_PIXELS_A_CALL.get(scans.device.type, 1) * count // scans[0].numel(), 1)
        with progress_bar("denoising", len(scans) * count, "slice", delay_s=1) as bar:
            for scan, denoised in zip(scans[:, 0], result[:, 0], strict=True):
                for source, target in zip(scan.split(together, axis), denoised.split(together, axis), strict=True):
                    # Rows run along the patient's right and left, as files mostly store them: no copy is transposed.
                    slices = turn.apply(source).permute(2, 1, 0).float().contiguous()
                    target.copy_(turn.inverse().apply(self.denoise(slices, network).permute(2, 1, 0)))
                    bar.update(len(slices))
        return result
