_base_ = "csam_conv4_omniglot.py"

num_ways = 20
