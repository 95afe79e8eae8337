Collections:
- Name: ProtoNet
  README: configs/protonet/README.md
  Paper:
    Title: Prototypical Networks for Few-shot Learning
Models:
- Name: protonet_conv4_omniglot
  In Collection: ProtoNet
  Config: configs/protonet/protonet_conv4_omniglot.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: Omniglot
    Metrics:
      5-way 1-shot accuracy: 98.51
      5-way 5-shot accuracy: 99.6
