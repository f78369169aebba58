"""exp and log for the host that give the same bits on every machine, which libm does not."""

from decimal import Context, Decimal

_DIGITS = Context(prec=25, traps=[])


def exp(value: float) -> float:
    return float(_DIGITS.exp(Decimal(float(value))))


def log(value: float) -> float:
    return float(_DIGITS.ln(Decimal(float(value))))
