from .client.handover import gradient_reply as gradient_reply
from .client.handover import gradient_result as gradient_result
from .client.mod import mod as mod
from .server.strategy import Strategy as Strategy
