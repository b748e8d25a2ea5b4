"""Typed tables as text and as numbers."""

from catalog.reporting.tables import Column, Table, format_table

TABLE = Table(
    "example",
    "Example",
    ["Variant", "Images", Column("ΔAUC (95% CI)", "+.2f")],
    [["chest", 26684, {"value": 0.12345, "low": -0.01, "high": 0.2}], ["blank", 7, None]],
)


def test_text_is_aligned_and_rounded():
    assert format_table(TABLE).splitlines() == [
        "Variant  Images  ΔAUC (95% CI)",
        "chest    26,684  +0.12 (-0.01 to +0.20)",
        "blank    7       n/a",
    ]


def test_a_frame_keeps_the_numbers():
    assert TABLE.to_frame().to_csv(index=False).splitlines() == [
        'Variant,Images,ΔAUC,"ΔAUC, CI low","ΔAUC, CI high"',
        "chest,26684,0.12345,-0.01,0.2",
        "blank,7,,,",
    ]
