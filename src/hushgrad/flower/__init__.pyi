from .client.handover import gradient_reply as gradient_reply
from .client.mod import mod as mod
from .server.strategy import Strategy as Strategy
