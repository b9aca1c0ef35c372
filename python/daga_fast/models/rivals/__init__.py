"""Two of the DAGA paper's baselines, GroupIM and AGREE."""
