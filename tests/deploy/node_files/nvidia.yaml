# In place of the file that NVIDIA's toolkit writes. driver_hook.py does the rest.
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
  - name: all
    containerEdits:
      env: [NVIDIA_VISIBLE_DEVICES=all]
