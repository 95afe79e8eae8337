# Any folder with one sub-folder a class. `reader.split_file` chooses the test classes.
_base_ = [
    "../_base_/models/csam_conv4.py",
    "../_base_/tasks/classification.py",
    "../_base_/schedules/adam_short.py",
]

reader = dict(type="ClassFolders", split_file=None)
data_root = "data/classes"
