"""The README's headline table, from the tables of the cards and the benchmarks."""

from pathlib import Path

from ..pages import ROOT, Rows, card_of, read_table, write_table

_BENCHMARKS = ROOT / "docs" / "benchmarks.md"


def _row(page: Path, table: str, *first_cells: str) -> dict[str, str]:
    return next(row for row in read_table(page, table) if tuple(row.values())[: len(first_cells)] == first_cells)


def _seconds(bundle: str, scan: str) -> str:
    return f"{_row(_BENCHMARKS, 'runs', bundle, scan)['Core-s'].strip('*')} s"


def headline() -> Rows:
    """The peers that are named with a figure here were measured apart from this repository."""
    closest, quickest = (_row(card_of(name), "patient", "L506_3mm")["PSNR, dB"] for name in ("attunet", "mdcnn"))
    noisy = _row(card_of("mdcnn"), "patient", "L506_3mm, input")["PSNR, dB"]
    pace = _row(_BENCHMARKS, "against_red_cnn", "mdcnn, whole run on 300 slices, bfloat16")
    dice = float(_row(card_of("hccfcn"), "patients", "chaos_03")["Dice"])
    mean = float(_row(card_of("hccfcn"), "patients", "All")["Dice"])
    ours, medi = (_row(card_of("marcnn"), "subject", name)["NRMSE"] for name in ("marcnn", "`--method medi`"))
    jobs = (
        (
            "Denoising Mayo's L506, PSNR",
            f"`attunet` {closest} dB, `mdcnn` {quickest}",
            f"MAP-NN 32.78; the input {noisy}",
            f"`mdcnn` {float(pace['Core-s a slice']):.2f} s a slice, "
            f"{int(float(pace['Times as fast']))} times as fast as RED-CNN in plain torch",
        ),
        (
            "Liver in CHAOS 3, Dice",
            f"`hccfcn` {dice:.3f}; {mean:.3f} over eight patients",
            "pyliverlesionseg 0.961",
            f"{_seconds('hccfcn', '300 slices, NIfTI')} for 300 slices",
        ),
        (
            "QSM on the 2016 challenge, NRMSE (lower is better)",
            f"`marcnn` {ours}",
            f"MEDI {medi}, QSMnet 52.8, SpiNet-QSM 46.6",
            f"{_seconds('marcnn', '160³ field')}, or {_seconds('marcnn', '160³ phase, five echoes')} from phase",
        ),
    )
    return [dict(zip(("Job", "Ours", "Peers", "Time on one core"), job, strict=True)) for job in jobs]


def write_headline() -> None:
    write_table(ROOT / "README.md", "headline", headline())
