"""Our speed beside that of CleverHans, Foolbox, ART, AutoAttack and TFP's layers. It needs the extra `benchmark`."""
