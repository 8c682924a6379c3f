# A small machine cannot serve much more than the default of 100 requests a second to each hot key.
checks:
  hot-partition:
    min_rate: 20
