"""What the Snakemake rules call: a plan made once, and the steps that carry it out."""
