# One run of the non-local IMPALA paper. Choose it with --game, --network and --seed.
relu_after_conv: true
