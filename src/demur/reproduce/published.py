"""The figures of Kwon (2022), Energy-Based Deep Ensembles, with their standard errors."""

from demur.reproduce.results import Published


def _read(text: str) -> dict[tuple[str, str], Published]:
    """(row, column) -> figure, from tables that blank lines part."""
    figures = {}
    for table in text.strip().split("\n\n"):
        columns, *rows = map(str.split, table.splitlines())
        for name, *cells in rows:
            for column, cell in zip(columns, cells, strict=True):
                figures[name, column] = Published(*map(float, cell.split("±")))
    return figures


# Table 4.1: AUROC by EPDS, for each number of members.
PLANE = _read("""
              deep-ensemble w-WGD       f-WGD-l-n  f-WGD-sm-n ebde-original
two-moons/2   19.75±1.30    23.29±3.21  17.99±1.74 93.41±5.79 98.46±1.35
two-moons/3   21.55±1.79    25.94±1.33  27.22±2.64 99.61±0.06 99.78±0.06
two-moons/5   23.43±4.37    38.75±12.87 26.49±2.69 99.87±0.13 99.83±0.11
two-moons/10  26.33±1.60    44.42±3.41  37.58±2.26 99.90±0.04 99.95±0.02
five-blobs/2  47.00±1.19    60.07±3.08  55.66±2.09 97.27±1.16 99.52±0.15
five-blobs/3  47.94±0.99    71.87±1.34  55.12±2.76 99.35±0.06 99.49±0.18
five-blobs/5  49.72±1.55    70.24±3.26  51.89±4.60 99.62±0.15 99.72±0.13
five-blobs/10 50.18±0.74    77.62±1.15  57.59±2.16 99.33±0.06 99.71±0.04
""")

# Tables 4.2 and A.1 to A.3, which include table 4.3.
FASHION = _read("""
              accuracy   nll
deep-ensemble 89.98±0.11 0.2945±0.0013
w-WGD         89.78±0.10 0.3027±0.0013
f-WGD-l       89.78±0.08 0.3006±0.0022
f-WGD-l-n     89.77±0.07 0.3071±0.0043
f-WGD-sm      89.65±0.21 0.3816±0.0041
f-WGD-sm-n    89.85±0.13 0.3042±0.0024
ebde-original 90.17±0.09 0.2939±0.0042

              mnist/evs  mnist/epds mnist/ams
deep-ensemble 87.85±0.58 88.89±0.55 89.02±0.58
w-WGD         91.19±0.40 92.25±0.44 92.05±0.49
f-WGD-l       92.43±0.18 93.18±0.60 92.29±0.78
f-WGD-l-n     92.45±0.38 93.79±0.35 92.64±0.47
f-WGD-sm      77.18±0.63 74.02±1.41 84.81±0.91
f-WGD-sm-n    93.96±0.93 94.82±0.76 93.73±0.62
ebde-original 96.36±0.65 86.23±3.48 97.93±0.23

              kmnist/evs kmnist/epds kmnist/ams
deep-ensemble 85.57±0.39 86.61±0.41  86.54±0.42
w-WGD         88.39±0.08 89.58±0.17  89.84±0.24
f-WGD-l       89.20±0.35 90.05±0.64  89.19±0.69
f-WGD-l-n     88.17±0.65 89.09±0.86  88.13±1.15
f-WGD-sm      71.25±0.45 67.38±0.86  79.15±0.39
f-WGD-sm-n    96.66±0.31 97.31±0.24  96.71±0.20
ebde-original 93.06±0.70 81.77±2.10  95.17±0.44

              omniglot/evs omniglot/epds omniglot/ams
deep-ensemble 90.80±0.53   91.59±0.51    92.51±0.31
w-WGD         90.73±0.92   91.52±0.93    92.18±0.82
f-WGD-l       91.35±0.66   91.87±0.88    91.99±0.86
f-WGD-l-n     90.95±0.70   91.48±0.92    91.51±1.03
f-WGD-sm      78.03±1.92   72.79±1.92    86.95±0.86
f-WGD-sm-n    92.16±0.79   92.71±0.73    91.61±0.53
ebde-original 92.76±0.36   72.13±5.48    95.02±0.51
""")

# Tables 4.4, 4.5, A.4 and A.5.
UCI = _read("""
              deep-ensemble w-WGD      f-WGD       ebde-original
concrete/mse  0.1615        0.1608     0.3981      0.1623
concrete/nll  0.3654        0.3565     0.5953      0.3766
concrete/evs  98.58         98.58      99.88       99.69
concrete/epds 97.54±0.33    97.76±0.38 99.91±0.05  99.39±0.12
concrete/ams  87.87±1.40    90.21±1.18 99.76±0.09  95.68±0.63
energy/mse    0.0491        0.0499     0.0711      0.0512
energy/nll    -0.5135       -0.4995    -0.3200     -0.4276
energy/evs    99.92         99.87      100.00      99.92
energy/epds   99.79±0.06    99.72±0.09 100.00±0.00 99.87±0.09
energy/ams    98.16±0.46    97.53±0.57 100.00±0.00 99.16±0.26
housing/mse   0.1505        0.1505     0.3654      0.1482
housing/nll   0.2898        0.2799     0.7448      0.2836
housing/evs   96.82         96.94      99.27       98.46
housing/epds  97.38±0.37    97.01±0.50 99.08±0.16  98.88±0.13
housing/ams   96.73±0.43    96.00±0.75 98.98±0.24  98.35±0.25
power/mse     0.0543        0.0536     0.3891      0.0543
power/nll     -0.0584       -0.0703    -0.0314     -0.0567
power/evs     99.90         99.77      99.98       99.96
power/epds    99.98±0.00    99.99±0.00 99.99±0.00  99.99±0.00
power/ams     99.89±0.03    99.97±0.01 99.97±0.00  99.98±0.01
wine/mse      0.5479        0.5526     2.1321      0.5428
wine/nll      1.0868        1.0845     1.1323      1.0807
wine/evs      92.87         93.74      99.06       99.46
wine/epds     91.88±1.01    93.04±0.78 99.07±0.22  99.49±0.12
wine/ams      88.68±1.18    89.39±0.88 98.63±0.36  99.55±0.11
yacht/mse     0.0549        0.0835     0.1840      0.0526
yacht/nll     -1.3939       -1.0980    -1.0114     -1.1087
yacht/evs     90.10         89.81      99.69       93.33
yacht/epds    99.87±0.06    99.84±0.05 99.94±0.03  99.84±0.08
yacht/ams     99.75±0.10    99.63±0.11 99.94±0.03  99.73±0.12
""")
