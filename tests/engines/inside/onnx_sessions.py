"""What a worker with ONNX Runtime can be asked to do."""

import numpy as np
import onnxruntime

onnxruntime.disable_telemetry_events()
sessions = []


def open_session(worker, model, strategy):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # NVIDIA's cuDNN cannot run on the simulator, and these models do not need it.
    cuda = {"arena_extend_strategy": strategy, "enable_cudnn": "0"}
    session = onnxruntime.InferenceSession(model, options, [("CUDAExecutionProvider", cuda)])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    session.disable_fallback()
    sessions.append(session)


def outputs_of(session, size):
    def made_up(entry):
        if "int64" in entry.type:
            top = 1000 if entry.name == "input_ids" else 2
            return np.arange(1, size + 1).reshape(1, size) % top
        return np.sin(np.arange(size * entry.shape[1], dtype=np.float32)).reshape(size, -1)

    feed = {entry.name: made_up(entry) for entry in session.get_inputs()}
    return session.run(None, feed)[0].ravel().tolist()


def answers(worker, size):
    """Each session's first output, for an input of that many rows or tokens."""
    return [outputs_of(session, size) for session in sessions]


def answer_of_cpu(worker, model, size):
    return outputs_of(onnxruntime.InferenceSession(model, None, ["CPUExecutionProvider"]), size)
