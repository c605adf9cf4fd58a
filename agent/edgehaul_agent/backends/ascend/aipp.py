"""The parameters of dynamic AIPP, in AscendCL's terms."""

from __future__ import annotations

from contextlib import ExitStack
from typing import cast

from edgehaul_agent.backends.ascend.library import Acl
from edgehaul_core.ascend.aipp import AippSettings
from edgehaul_core.formats.om.dynamic_aipp import GREY, RGB, YUV420

_FORMATS = {YUV420: 1, RGB: 3, GREY: 4}
_CHANNELS = 4
_RGB_FROM_BT601 = ((298, 0, 409), (298, -100, -208), (298, 516, 0))
"""In 256ths, for Y, U and V less `_BT601_BIASES`."""
_BT601_BIASES = (16, 128, 128)


def create_parameters(acl: Acl, settings: AippSettings, undo: ExitStack) -> int:
    """Return an aclmdlAIPP, which `undo` releases. AscendCL wants it to cover the largest gear, whichever runs."""
    handle: int = acl.get("aclmdlCreateAIPP", settings.batch)
    undo.callback(acl.release, "aclmdlDestroyAIPP", handle)
    _, height, width, channels = cast(tuple[int, ...], settings.picture.shape)
    acl.call("aclmdlSetAIPPInputFormat", handle, _FORMATS[settings.image_format])
    acl.call("aclmdlSetAIPPSrcImageSize", handle, width, height)
    if settings.image_format == YUV420:
        # For YUV the swap switch exchanges U and V, so the matrix orders the colours.
        rows = _RGB_FROM_BT601[::-1] if settings.bgr else _RGB_FROM_BT601
        acl.call("aclmdlSetAIPPCscParams", handle, 1, *(x for row in rows for x in row), 0, 0, 0, *_BT601_BIASES)
    else:
        acl.call("aclmdlSetAIPPRbuvSwapSwitch", handle, settings.bgr)
    unused = _CHANNELS - channels
    # The chip subtracts both a whole "mean" and a float16 "minimum", which here is the mean's fraction.
    wholes, fractions = zip(*(divmod(offset, 1) for offset in (*settings.offsets, *[0.0] * unused)))
    for row in range(settings.batch):
        acl.call("aclmdlSetAIPPDtcPixelMean", handle, *map(int, wholes), row)
        acl.call("aclmdlSetAIPPDtcPixelMin", handle, *fractions, row)
        acl.call("aclmdlSetAIPPPixelVarReci", handle, *settings.factors, *[1.0] * unused, row)
    return handle
