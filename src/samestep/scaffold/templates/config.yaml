# samestep runs each suite's command as it is. It compares the first steps closely, and follows the rest to the end.
suites:
  train:
    command: COMMAND
    # For a script that does not seed itself.
    seed: 0

    # To compare the working tree with a commit, in numbers and in speed:
    # reference: {rev: main}
    # speed: {at_least: 0.95}

    # To fail when a change adds a host sync or breaks a compiled graph:
    # work: [host_syncs, graph_breaks]

    # Or to compare flags, after adding {flags} to the command:
    # reference: {flags: ""}
    # candidates:
    #   fused: {flags: --fused}

# Keeps the tables of any serving suite in results/serving/.
serving_folder: true

# An inconclusive report is an error. To let it exit 0:
# strict: false
