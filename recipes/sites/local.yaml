version: 1
name: local
