def winograd_form(model):
    return model
