# Changes to the gateway's rows. The gateway reloads this file when it changes.
[]
