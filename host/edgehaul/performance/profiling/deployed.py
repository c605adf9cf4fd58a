"""A deployed model is measured as it was pushed."""

from __future__ import annotations

from edgehaul.common.paths import StrPath
from edgehaul.compiler import CompileOptions
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import is_file
from edgehaul_core.errors import UsageError


def require_as_pushed(model: StrPath, options: PushOptions) -> None:
    """Raise UsageError if `model` names a deployed model, not a file, and `options` would change how it runs."""
    compiles = options.compile.validated() != CompileOptions().validated()
    if not is_file(model) and (options.backend or options.params or options.as_is or compiles):
        raise UsageError(
            f"--backend, --params and the compiler's flags are for a file, and there is none named {str(model)!r}",
            hint="A deployed model runs as it was pushed.",
        )
