"""Every use of a private name of Faust and aiokafka."""
