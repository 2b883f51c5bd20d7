"""The linear memory: untrained linear CDEs at full resolution, with a head in closed form."""
