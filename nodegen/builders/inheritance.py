"""What an op set takes over from those that it extends."""

from collections.abc import Sequence

from nodegen.model import Namespace, OpSetDef


def lineage(opsets: Sequence[OpSetDef]) -> list[OpSetDef]:
    """These op sets and all that they extend. A later one wins, as in Python's method order."""
    return list(
        {each: None for opset in reversed(opsets) for each in (*lineage(opset.extends), opset)}
    )


def inherit(extends: Sequence[OpSetDef]) -> Namespace:
    space = Namespace()
    for opset in lineage(extends):
        for table in vars(space).keys() - {"broken"}:
            theirs, before = getattr(opset.namespace, table), getattr(opset.inherited, table)
            own = {name: each for name, each in theirs.items() if before.get(name) is not each}
            getattr(space, table).update(own)
    return space
