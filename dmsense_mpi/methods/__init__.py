"""The methods that `solver.method` can name, and their starts: the mathematics alone."""

METHODS = {
    "dgd2": "dmsense_mpi.methods.dgd2:Dgd2",
    "tracking": "dmsense_mpi.methods.tracking:Tracking",
    "dgd": "dmsense_mpi.methods.dgd:Dgd",
    "extra": "dmsense_mpi.methods.extra:Extra",
    "push_pull": "dmsense_mpi.methods.push_pull:PushPull",
    "nuclear_norm": "dmsense_mpi.methods.nuclear_norm:NuclearNorm",
    "auto": "dmsense_mpi.methods.auto.relayed:Auto",
}
