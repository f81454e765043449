"""Keeps a job from changing the user's files. docs/verdicts.md describes it.

There are two methods, and both keep what the job writes in private folders, its layers:

    overlay    the job gets a mount namespace in which overlayfs covers the real folders
    redirect   the kernel holds each of the job's file calls until the guard has carried it out on a layer

The guard imports this package at each start, so it uses only the quick parts of the standard library.
"""
