# EvTaylor-Net as published. The paper trains on Adobe240, with a batch of 24 over two GPUs.
architecture: evtaylor
options: {}
varied_footage: false
stages:
  - {objective: reconstruction, steps: 450000, batch: 24, crop: 32, scale: [4, 4], instants: 9,
     optimizer: adam, learning_rate: 1.0e-4, final_learning_rate: 1.0e-7, restart_every: 150000,
     betas: [0.9, 0.999], warmup: 0}
  - {objective: reconstruction, steps: 150000, batch: 24, crop: 32, scale: [1, 4], instants: 9,
     optimizer: adam, learning_rate: 1.0e-5, final_learning_rate: 1.0e-7, restart_every: 150000,
     betas: [0.9, 0.999], warmup: 0}
