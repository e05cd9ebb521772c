"""The units that a draft may copy from private cells, in lower case."""

_AMOUNTS = "kg g mg µg μg ug mcg ng pg mol mmol µmol μmol umol nmol pmol meq u iu miu ku l dl ml fl"
_PER = "l dl ml kg g mol m2 m² min h d day"
_OTHERS = (
    "% lb lbs oz st t km m cm mm ft in mi m2 m² m3 m³ cm2 cm² cm3 cm³ ha mmhg kpa pa bar bpm hz °c °f ° k "
    "ms s sec min mins minutes h hr hrs hours d day days wk week weeks mo month months y yr yrs year years "
    "kcal cal kj j w kw kwh v mv gy km/h m/s mph kb mb gb tb usd eur gbp chf jpy cny"
)
UNITS = frozenset(
    [*_OTHERS.split(), *_AMOUNTS.split(), *(f"{a}/{b}" for a in _AMOUNTS.split() for b in _PER.split())]
)
