"""The methods that `solver.method` can name, and their starts: the mathematics alone."""

METHODS = {
    "dgd2": "dmsense_mpi.methods.dgd2:Dgd2",
    "tracking": "dmsense_mpi.methods.tracking:Tracking",
    "nuclear_norm": "dmsense_mpi.methods.nuclear_norm:NuclearNorm",
    "auto": "dmsense_mpi.methods.auto.relayed:Auto",
}
