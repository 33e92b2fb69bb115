"""The shipped methods, attacks and applications, as `module:Class`, imported when named."""

METHODS = {  # by `solver.method`
    "dgd2": "dmsense_mpi.methods.dgd2:Dgd2",
    "tracking": "dmsense_mpi.methods.baselines:Tracking",
    "dgd": "dmsense_mpi.methods.baselines:Dgd",
    "extra": "dmsense_mpi.methods.baselines:Extra",
    "push_pull": "dmsense_mpi.methods.baselines:PushPull",
    "nuclear_norm": "dmsense_mpi.methods.baselines:NuclearNorm",
    "auto": "dmsense_mpi.methods.auto:Auto",
}
ATTACKS = {  # by `network.faults.attack`
    "flip": "dmsense_mpi.gossip.attacks:Flip",
    "noise": "dmsense_mpi.gossip.attacks:Noise",
}
OPERATORS = {  # the application of each `data.operator`
    "dense": "dmsense_mpi.applications.dense:DenseSensing",
    "rank_one": "dmsense_mpi.applications.sketches:Sketching",
    "entries": "dmsense_mpi.applications.matrices:Completion",
    "table": "dmsense_mpi.applications.tables.samples:JointPca",
    "distances": "dmsense_mpi.applications.maps:Embedding",
    "pauli": "dmsense_mpi.applications.tomography.pauli:PauliTomography",
    "projectors": "dmsense_mpi.applications.tomography.projectors:ProjectorTomography",
}
APPLICATIONS = {  # those that take its place when this key of `data` is set; the first one counts
    "space": "dmsense_mpi.applications.maps.localization:Localization",
    "anchors": "dmsense_mpi.applications.maps.localization:Localization",
    "shape": "dmsense_mpi.applications.tables:TableCompletion",
    "rows": "dmsense_mpi.applications.tables:TableCompletion",
}
PROCEDURE = "dmsense_mpi.engine.procedure:Procedure"  # unless an application has its own
