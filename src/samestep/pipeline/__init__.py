"""What the Snakemake rules call: their inputs and resources, and the steps that they run."""
