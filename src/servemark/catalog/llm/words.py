"""Words so common that, after a space, each is one token to the usual tokenizers."""

_LIST = """
    able action add age agree air allow appear area arm art ask attention available baby back
    bad bag ball be bed begin believe best better big bird black blue boat body book box boy
    bread break bridge bring build building business buy call car care carry case cat catch
    cause center central certain chair change child choose city class clear close coffee cold
    college come common community company computer consider continue control cost country court
    cover create current cut dark data day decide decision deep develop development difference
    different difficult director do doctor dog door draw drive early easy eat education effect
    effort end entire event evidence expect experience explain eye face fact fall family farm
    father feel few field figure film final find fine fire first fish floor follow foot force
    foreign forest form free friend fruit full game garden general get girl give glass go gold
    good government great green ground group grow hair hand happen happy hard have head health
    hear heart heavy help high hill history hit hold home hope horse hot hour house huge idea
    image important include industry information interest iron island issue job keep key kind
    know lake land large last late law lead leader learn leave left let letter level life light
    like likely line listen little live local long look lose lot love low main major make man
    map market matter medical meet member metal might milk mind minute model moment money month
    moon morning mother move movie music name nation natural new news next nice night north
    number ocean offer office oil old open other own paper parent part party pass past pay
    people person personal phone physical picture piece place plan play player point policy poor
    popular population position possible power practice price private problem process produce
    product program provide public pull push question quick rain raise rate reach read ready
    real reason receive recent record red remain remember report require research result return
    rich right river road role room run safe same sand say school sea season see seem sell send
    sense serious serve service set share ship short show side silver similar simple single sit
    site situation sky small snow society soft son song source space speak special spend spring
    stand star start state stay step stone stop story street strong student study suggest summer
    sun support sure system table take talk tax tea teacher team tell test thing think time town
    train tree true try turn type understand use value various view voice wait walk wall want
    war warm watch water way week white whole wide wife win wind window winter woman wood word
    work world write wrong year young
"""
WORDS = tuple(f" {word}" for word in _LIST.split())
