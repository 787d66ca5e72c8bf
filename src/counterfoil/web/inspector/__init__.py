"""The inspector: pages rendered on the server from the public API. Only `counterfoil ui` imports it."""
