"""Works out, once for each device, what its instructions can be used for."""
