"""Our speed beside that of CleverHans, Foolbox, ART and TFP's stock layers. It needs the extra `benchmark`."""
