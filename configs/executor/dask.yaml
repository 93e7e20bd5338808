kind: dask
address: null # a running scheduler, such as tcp://node1:8786; null starts workers on this machine
workers: null # local workers; null: one for each GPU, or two on the CPU
