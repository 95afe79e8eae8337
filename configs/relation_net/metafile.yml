Collections:
- Name: Relation Network
  README: configs/relation_net/README.md
  Paper:
    Title: Learning to Compare
Models:
- Name: relation-net_conv4_omniglot
  In Collection: Relation Network
  Config: configs/relation_net/relation-net_conv4_omniglot.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: Omniglot
    Metrics:
      5-way 1-shot accuracy: 98.74
      5-way 5-shot accuracy: 99.57
- Name: relation-net_conv4-released_mini-imagenet
  In Collection: Relation Network
  Config: configs/relation_net/relation-net_conv4-released_mini-imagenet.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: miniImageNet
    Metrics:
      5-way 1-shot accuracy: 48.11
      5-way 5-shot accuracy: 62.28
