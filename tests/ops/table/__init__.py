"""Every public op, by family. `rows.Op` says what a row holds."""

from tests.ops.table import (
    conversion,
    creation,
    elementwise,
    factorizations,
    images,
    indexing,
    layers,
    norms,
    products,
    reductions,
    shapes,
)

OPS = [
    op
    for family in (
        conversion,
        creation,
        elementwise,
        factorizations,
        images,
        indexing,
        layers,
        norms,
        products,
        reductions,
        shapes,
    )
    for op in family.OPS
]
