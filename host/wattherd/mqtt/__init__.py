"""The host on an MQTT broker: its state, its discovery by Home Assistant, and caps that come from there."""
