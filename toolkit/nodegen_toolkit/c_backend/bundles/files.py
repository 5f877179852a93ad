"""Renders the files of a bundle, and puts them into its folder, whole or not at all."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2

from nodegen_runtime import CompileError, Function
from nodegen_toolkit.c_backend import features, units
from nodegen_toolkit.c_backend.bundles import interface
from nodegen_toolkit.c_backend.bundles.backends import Machine, for_make
from nodegen_toolkit.c_backend.bundles.bounds import is_bounded
from nodegen_toolkit.c_backend.bundles.offloading import DeviceFiles
from nodegen_toolkit.c_backend.bundles.schedule import Schedule
from nodegen_toolkit.c_backend.bundles.statements import within_bounds
from nodegen_toolkit.c_backend.bundles.text import quoted
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile, string_literals
from nodegen_toolkit.c_backend.planners.plans import Target
from nodegen_toolkit.c_backend.toolchain import ELEMENT_FLAGS, FLAGS, GCC_ELEMENT_FLAGS
from nodegen_toolkit.files.destinations import RecordedFolder
from nodegen_toolkit.files.writing import Content

_LIBRARY = ("internal.h", "matrix_unit.c", "product.c", "winograd.c")
_SHARED_SYMBOLS = (
    "parallel",
    "scratch",
    "multiply_panel",
    "winograd",
    "pack_matrices",
    "pack_winograd",
)
"""The library's own. A bundle renames them, so that two can link into one program."""
_MAKEFILE = "Makefile"


def bundle_files(
    name: str,
    function: Function,
    schedule: Schedule,
    weights: WeightsFile,
    device: DeviceFiles | None,
    *,
    target: Target,
    machine: Machine,
    embeds_weights: bool,
) -> dict[str, Iterable[bytes]]:
    """The content of each file, by its path within the folder."""
    main = schedule.routines[-1]
    fields = interface.fields_of(function, main)
    factors = sorted(
        {each for kernel in schedule.instructions.kernels.values() for each in kernel.factors}
    )
    exports = [f"exported_{each}" for each in ("library", *factors)]
    variables: dict[str, Any] = {
        "name": name,
        "NAME": name.upper(),
        "banner": banner(name),
        "schedule": schedule,
        "main": main,
        "fields": fields,
        "results": [
            dict(zip(main.tensors, fields, strict=True))[each] for each in function.outputs
        ],
        "inferences": interface.inferences(fields),
        "weights": weights,
        "device": device,
        "target": target,
        "factors": factors,
        "embeds_weights": embeds_weights,
    }

    def rendered(template: str, **more: Any) -> list[bytes]:
        return [_environment().get_template(f"{template}.j2").render(variables | more).encode()]

    headers = [*units.SCALAR_HEADERS]
    headers += [] if target.is_plain else [*units.VECTOR_HEADERS, "functions.h"]
    shared = [] if target.is_plain else [*_LIBRARY]
    shared += ["pool.c"] if target.threads > 1 else []
    kernels: dict[str, Iterable[bytes]] = {
        "common.h": rendered(
            "common.h",
            headers=headers,
            macros=units.macros(target),
            symbols=[*_SHARED_SYMBOLS, *exports],
        ),
        "sizes.h": rendered("sizes.h"),
        "features.h": rendered("features.h"),
        "features.c": rendered("features.c", x86=features.X86, arm=features.ARM),
        "library.c": rendered("library.c", included=shared),
    }
    copied = [*headers, *shared]
    for each in factors:
        defines, included = units.factor_parts(each)
        kernels[f"{each}.c"] = rendered("tiles.c", defines=defines, included=included)
        copied += included
    texts: dict[str, list[str]] = {}
    for kernel in schedule.instructions.kernels:
        file = "loops.c" if kernel.is_scalar or target.is_plain else "vectors.c"
        texts.setdefault(file, []).append(kernel.text)
    kernels |= {file: rendered("kernels.c", texts=each) for file, each in texts.items()}
    objects = [f"kernels/{file[:-2]}.o" for file in kernels if file.endswith(".c")]
    heading = f"/* {banner(name)} */\n\n"
    kernels |= {f"parts/{file}": [(heading + units.read(file)).encode()] for file in copied}

    files: dict[str, Iterable[bytes]] = {
        "Makefile": rendered("Makefile", objects=objects, machine=machine, **_flags(target)),
        f"{name}.h": rendered("header.h"),
        f"{name}.c": rendered("schedule.c"),
        f"{name}_sample.c": rendered("sample.c"),
        f"{name}_weights.c": rendered("weights.c"),
    }
    files |= {file: [text.encode()] for file, text in device.texts.items()} if device else {}
    if embeds_weights:
        literals = chain.from_iterable(map(string_literals, weights.content()))
        files[f"{name}_weights.c"] = chain(files[f"{name}_weights.c"], literals, [b";\n"])
    else:
        files[f"{name}.weights"] = weights.content()
    return files | {f"kernels/{file}": content for file, content in kernels.items()}


def _flags(target: Target) -> dict[str, tuple[str, ...]]:
    """The Makefile's compiler flags. A plain bundle's suit a small device with no loader."""
    if target.is_plain:
        flags = tuple(flag for flag in FLAGS if flag != "-fPIC")
        return {"flags": flags, "loop_flags": ELEMENT_FLAGS}
    # GCC's notes on how wide vectors are passed do not apply, since those functions are inlined.
    flags = (*FLAGS, "-Wno-psabi")
    return {
        "flags": (*flags, "-pthread") if target.threads > 1 else flags,
        "loop_flags": ("-O3", *ELEMENT_FLAGS),
        "gcc_loop_flags": GCC_ELEMENT_FLAGS,
    }


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        cache_size=-1,
    )
    environment.filters.update(for_make=for_make, quoted=quoted, within_bounds=within_bounds)
    environment.tests.update(bounded=is_bounded)
    return environment


def banner(name: str) -> str:
    """The comment at the top of each text file of a bundle."""
    return f"Part of the bundle `{name}`, generated by nodegen."


def check_folder(folder: Path, name: str, *, has_device: bool) -> None:
    """Refuse early to replace anything but an earlier bundle of that name, as it was written."""
    recorded = RecordedFolder(folder, name)
    sources = [_MAKEFILE, f"{name}.h", f"{name}.c", f"{name}_weights.c", f"{name}_sample.c"]
    if has_device:
        sources += [f"{name}_{each}" for each in ("device.c", "driver.c", "model.c", "model.h")]
        sources.append("layout.json")
    # If there is an earlier bundle, `make` has built these.
    built = [] if recorded.names else [name, f"lib{name}.a", f"{name}.o"]
    try:
        recorded.check([*sources, f"{name}.weights", *built])
    except FileExistsError as error:
        raise CompileError(f"{error.filename}: {error.strerror}") from None


def write_folder(folder: Path, name: str, files: Mapping[str, Content]) -> None:
    """Write the files, with the Makefile last, so that a mixture of two bundles cannot build."""
    RecordedFolder(folder, name).write(files, keystone=_MAKEFILE)
