# The shipped `proxywarp`. docs/papers.md explains its departures from the paper.
architecture: proxywarp
options:
  synthesis_widths: [24, 32]
  flow_widths: [24, 48, 64]
  fusion_widths: [32, 48, 64]
  perceptual_weight: 0
  event_integration: true
  residuals: true
  context: true
  flow_supervision: 0.02
stages:
  - {objective: joint, steps: 2000, batch: 3, crop: 56, scale: [4, 4], instants: 1,
     optimizer: muon, learning_rate: 1.5e-3, final_learning_rate: 2.0e-5, betas: [0.9, 0.99],
     warmup: 40, pool: 50, reuse: 4, cuda_graph: true}
