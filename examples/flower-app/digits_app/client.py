"""An ordinary ClientApp with one mod."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn.functional import cross_entropy

import hushgrad.flower
from digits_app import task

app = ClientApp(mods=[hushgrad.flower.mod])  # hushgrad, 1 of 2


@app.train()
def train(message: Message, context: Context) -> Message:
    model = task.new_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    node = context.node_config
    images, labels = task.training_rows(node["partition-id"], node["num-partitions"])
    if context.run_config["method"] == "secure-dp":  # hushgrad, to protect each person
        gradients = hushgrad.person_gradients(model, cross_entropy, images, labels)
        return hushgrad.flower.gradient_reply(message, gradients)
    metrics = MetricRecord({"loss": task.fit(model, images, labels), "num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
