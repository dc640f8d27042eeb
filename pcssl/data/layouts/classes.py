"""The benchmarks' classes, each list in the order of its labels."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


MODELNET40 = _words("""
    airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser
    flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant
    radio range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox
""")
MODELNET10 = _words("""
    bathtub bed chair desk dresser monitor night_stand sofa table toilet
""")
SCANOBJECTNN = _words("""
    bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet
""")
S3DIS = _words("""
    ceiling floor wall beam column window door table chair sofa bookcase board clutter
""")

# ShapeNetCore's classes by WordNet number, of both its versions.
_SYNSETS = _words("""
    02691156:airplane 02747177:trash_bin 02773838:bag 02801938:basket 02808440:bathtub 02818832:bed
    02828884:bench 02834778:bicycle 02843684:birdhouse 02858304:boat 02871439:bookshelf
    02876657:bottle 02880940:bowl 02924116:bus 02933112:cabinet 02942699:camera 02946921:can
    02954340:cap 02958343:car 02992529:cellphone 03001627:chair 03046257:clock 03085013:keyboard
    03207941:dishwasher 03211117:display 03261776:earphone 03325088:faucet 03337140:file_cabinet
    03467517:guitar 03513137:helmet 03593526:jar 03624134:knife 03636649:lamp 03642806:laptop
    03691459:loudspeaker 03710193:mailbox 03759954:microphone 03761084:microwave 03790512:motorbike
    03797390:mug 03928116:piano 03938244:pillow 03948459:pistol 03991062:flowerpot 04004475:printer
    04074963:remote 04090263:rifle 04099429:rocket 04225987:skateboard 04256520:sofa 04330267:stove
    04379243:table 04401088:telephone 04460130:tower 04468005:train 04530566:watercraft
    04554684:washer
""")
SYNSETS = {entry[:8]: entry[9:] for entry in _SYNSETS}

# ShapeNetPart numbers its 50 parts through these categories, in this order.
PART_COUNTS = {
    "airplane": 4, "bag": 2, "cap": 2, "car": 4, "chair": 4, "earphone": 3, "guitar": 3,
    "knife": 2, "lamp": 4, "laptop": 2, "motorbike": 6, "mug": 2, "pistol": 3, "rocket": 3,
    "skateboard": 3, "table": 3,
}  # fmt: skip
PARTS = tuple(f"{name}/{part}" for name, count in PART_COUNTS.items() for part in range(count))
PARTS_BY_CATEGORY = {
    name: tuple(number for number, part in enumerate(PARTS) if part.startswith(f"{name}/"))
    for name in PART_COUNTS
}
