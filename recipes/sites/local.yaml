version: 1
name: local
title: This machine, or any cluster without a recipe

storage:
  home:
    paths: ["{HOME}"]
    purpose: your home folder
  scratch:
    paths: ["{SCRATCH}"]
    purpose: large files, where the machine names such a folder
  tmp:
    paths: ["{TMPDIR}", /tmp]
    purpose: temporary files
