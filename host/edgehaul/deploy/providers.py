"""Chooses what provides a push's releases."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from edgehaul.common.paths import StrPath
from edgehaul.release.build_cache import BuildCache
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.options import PushOptions
from edgehaul.release.provider import ReleaseProvider
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.registry.address import is_address


@contextmanager
def open_release(
    model: StrPath, options: PushOptions, home: Home, *, for_many: bool = False
) -> Iterator[ReleaseProvider]:
    """`model` is a file or an `oci://` address. The registry client and the tuner are imported only when needed."""
    if is_address(model):
        from edgehaul.registry.registry_release import RegistryRelease

        with closing(BuildCache()) as cache:
            yield RegistryRelease(str(model), options, home, cache, for_many=for_many)
        return
    if options.registry.keys or options.registry.plain_http or options.registry.registry_ca:
        raise UsageError("--key, --plain-http and --registry-ca are for an oci:// address", hint="Leave them out.")
    with ReleaseBuilder(model, options, home, for_many=for_many) as builder:
        if options.tune:
            from edgehaul.performance.tuning.tuned_release import TunedRelease

            yield TunedRelease(builder, home)
        else:
            yield builder
