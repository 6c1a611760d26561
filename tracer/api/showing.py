"""The settings that shape what is shown of a run."""

from typing import Any

from tracer.render.store_text import Naming, labels_in
from tracer.settings import process
from tracer.store.reader import RunReader


def shown_with(reader: RunReader, setting: str) -> Any:
    """A setting that shapes what is shown: as given now, or else as the run was recorded."""
    current = process.current()
    return getattr(current.settings, setting) if setting in current.sources else reader.info.setting(setting)


def naming_for(reader: RunReader, *, labelled: bool = True) -> Naming:
    """Labels take a look at every tensor of the run."""
    names = "ll_ident_style", "output_prec_in_ll_files", "print_decimals_precision"
    style, with_types, decimals = (shown_with(reader, name) for name in names)
    return Naming(style, with_types, decimals, labels_in(reader) if labelled else {})
