"""A distinct output name for each source."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.files import name_key


def output_names(
    sources: Sequence[Source], suffix: Callable[[Source], str], reserved: Iterable[str] = ()
) -> list[Path]:
    """Each source's name with a new suffix. Where two would meet, a.png becomes a.png.txt."""
    wishes = [source.name.with_suffix(suffix(source)) for source in sources]
    folders = {name_key(folder) for wish in wishes for folder in wish.parents}
    taken = folders | {name_key(Path(name)) for name in reserved}
    demand = Counter([*map(name_key, wishes), *taken])
    names, repeats = [], Counter[str]()
    for source, wish in zip(sources, wishes, strict=True):
        if demand[name_key(wish)] > 1 and wish != source.name:
            wish = wish.with_name(source.name.name + wish.suffix)
        name = wish
        while name_key(name) in taken:
            repeats[name_key(wish)] += 1
            name = wish.with_stem(f"{wish.stem}-{repeats[name_key(wish)] + 1}")
        taken.add(name_key(name))
        names.append(name)
    return names
