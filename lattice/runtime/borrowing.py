"""A kernel's arguments without their reference counts."""

from typing import Any

from numba import types

from .lanes import intrinsic


@intrinsic
def borrowed(_: Any, value: Any) -> Any:
    """An array, or nested tuples that hold some, which must not outlive the kernel's call.

    Numba counts a reference for every array of a tuple that is passed on. For a sweep of a few
    dozen sites, that takes longer than the sweep.
    """

    def strip(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, held)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for place, member in enumerate(getattr(kind, "types", ())):
            part = strip(context, builder, member, builder.extract_value(held, place))
            held = builder.insert_value(held, part, place)
        return held

    return value(value), lambda context, builder, _, args: strip(context, builder, value, args[0])
