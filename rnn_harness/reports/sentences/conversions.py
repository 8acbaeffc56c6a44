"""How a model's nodes compare with the layers of --original, and other changes of form."""

# fmt: off
SENTENCES = {
    "against-itself": "The file was judged against itself, which cannot show a wrong export; "
        "--original CHECKPOINT judges that too, for a PyTorch layer that is not fully integer",
    "against-original": "The column `original` names the layers of {0} that each case was held to. "
        "Nothing else in the file was compared with it",
    "export-wrong": "the export is wrong: this node does not compute {layers: and }{runtime}",
    "runtime-right": ". The runtime computes the node as the file has it",
    "export-wrong-too": "that is the runtime's fault, but the export is wrong too: {faults:; }",
    "export-right": "the export is right, so the fault is the runtime's: the node has the weights "
        "and the equations of its original",
    "no-layer": "it has no partner: no layer of --original has weights like its own. Is that the "
        "checkpoint which was exported?",
    "not-compared": "it has no partner: only an RNN, LSTM or GRU in floats or dynamic int8 can be "
        "compared with --original",
    "cell-not-paired": "a cell that it spells out has no partner: no layer of --original gives its "
        "next state. Either the export is wrong, or the cell is not one step of PyTorch's RNN, "
        "LSTM or GRU; --fused-only leaves it out",
    "clip-unreached": "{fault}. That is the only difference, and on drawn data |c| reaches only "
        "{peak:.3g}. To get a verdict, give --inputs as long and as loud as any in use",
    "clip-idle": "{fault}. On --inputs |c| reaches only {peak:.3g}, so it changes nothing; on "
        "longer or louder ones it may",
    "original-rounded": "--original holds its weights in {0} and the node's are finer, so they "
        "were compared only to that precision",
    "no-node": "this layer of --original has no partner among the nodes{why}",
    "direction-lost": ". Its other direction has one, so the export lost a direction",
    "projection-lost": ". ONNX's LSTM has no projection, so no node can hold a layer with a "
        "proj_size; export one step of it, in plain operators",
    "unknown-cell": ". Its shapes are those of no RNN, LSTM or GRU",
    "maybe-unpaired": ". It may belong to a case that has none either, such as {0}; see that first",
    "maybe-spelled-out": ". If it is unrolled in plain operators, export it as a fused node or as "
        "one step. If it is not meant to be in the file, choose the others with --module",
    "nonlinearity-unknown": "a state dict does not say whether an RNN has tanh or relu, so that "
        "was not checked; state the original's with --nonlinearity-type",
    "input-reversed": "it has the other direction's weights, which is right since its input is "
        "reversed in time. That its output is turned back was not checked",
    "weights-are-quantised": "its weights are the original's, each rounded to a step of its "
        "scale. What that costs in accuracy is no part of the verdict",
    "quantisers": "the file is quantised, by {operators:, }. Each fused node ran alone, in the "
        "type shown, on its weights as the file dequantises them. That judges neither those "
        "operators, nor their scales, nor an integer kernel that a runtime may fuse them into",
    "never-runs": "the model runs neither on --inputs nor on drawn ones ({0}), so the file itself "
        "is probably broken; export it again",
    "fixed-form": "the kernel got the file's gate order and biases. If those are the trouble, "
        "say so with {flags: or }",

    "gates-misordered": "wrong gate order in {tensors:, }: the gates lie as {0}{whose}, but are "
        "read as {read:,}",
    "reset-before": "the reset gate is on the wrong side: the node applies it before the product "
        "with weight_hh, and PyTorch after. The node needs linear_before_reset=1",
    "biases-lost": "both biases were lost{where}",
    "bias-lost": "the bias {0} was lost{where}",
    "biases-merged": "the two biases were merged {0} the reset gate, but the cell gate's bias_ih "
        "belongs outside it, and its bias_hh inside",
    "biases-swapped": "the biases bias_ih and bias_hh are swapped{where}",
    "bias-twice": "{0} is added twice{where}",
    "rearranged": "the values of {tensors:, } are the layer's, but in other places, as if "
        "transposed",
    "other-values": "the values of {tensors:, } differ from the layer's by up to {most:.2g}. Is "
        "the checkpoint of another training step, or was something folded into them?",
    "weights-rounded": "the weights were rounded to {0}, though the node computes in a wider type. "
        "If that is meant, declare it: --data-type {0}",
    "weights-quantised": "the weights were quantised, though the node computes in floats",
    "other-setting": "the node has {0}, where the layer has {has}",
    "further-weights": "the node has {0}, which the layer lacks",
    "directions-exchanged": "the two directions are swapped: each has the other's weights",
    "runs-forwards": "wrong direction: the weights of the reverse direction run forwards in time",
    "runs-reversed": "wrong direction: the weights of the forward direction run backwards in time",
    "two-layers": "its two directions are those of different layers",
    "stack-misordered": "the stack is in the wrong order: this is level {level}, but its input "
        "does not come from the level below",
}
# fmt: on
