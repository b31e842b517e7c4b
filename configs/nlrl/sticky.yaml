# The stochastic protocol: sticky actions, all 18 actions, and no signal at a lost life.
sticky_actions: 0.25
full_action_space: true
cut_at_lost_life: false
